//! Arguments and headless output.

pub fn main() -> std::process::ExitCode {
    unimplemented!()
}
