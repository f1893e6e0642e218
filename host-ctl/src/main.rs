fn main() -> std::process::ExitCode {
    rackqual::main()
}
