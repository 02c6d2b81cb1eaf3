//! Each backend against a real or faithful server, and against the stock binaries.

mod aws_credentials;
mod azure;
mod estates;
mod gcs;
mod http;
mod local;
mod locations;
pub mod ours;
mod pg;
pub mod place;
mod s3;
pub mod servers;
mod stock;
mod with_stock;
