//! Plans many Terraform or OpenTofu roots as one. Imports point down this list.

pub mod cli;

pub mod demo;

pub mod ui;

pub mod run;

pub mod compose;

pub mod estate;

pub mod plan;

pub mod backend;

pub mod tool;

pub mod hcl;

pub mod name;

mod characters;

pub mod paths;

pub mod private;

mod signals;
