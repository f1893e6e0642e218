fn main() -> std::process::ExitCode {
    rackqual_agent::main()
}
