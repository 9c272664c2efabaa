fn main() -> std::process::ExitCode {
    regraft::internal::main()
}
