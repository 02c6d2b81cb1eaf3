//! The dashboard.

use std::{path::PathBuf, sync::Arc};

use crate::run::{Options, Report};

pub struct Settings {
    pub read_only: bool,
    pub saved: Option<PathBuf>,
    pub mouse: bool,
}

/// Runs the dashboard until the operator quits, the terminal goes away or it panics, restores the
/// terminal, waits for the run to settle, and answers its report. Handles signals itself.
pub async fn run(_options: Options, _settings: Settings) -> anyhow::Result<Arc<Report>> {
    unimplemented!()
}
