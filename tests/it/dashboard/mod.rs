//! The dashboard: replayed events for its screens and rules, and a pseudo-terminal for whole stories.

mod accidents;
mod operator;
pub mod pty;
mod replay;
mod rules;
mod screens;
mod shop;
mod stories;
