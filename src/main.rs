fn main() -> std::process::ExitCode {
    strandline::main()
}
