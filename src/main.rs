fn main() -> std::process::ExitCode {
    tfcompose::cli::main()
}
