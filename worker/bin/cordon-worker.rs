//! The worker's entry point. Only `cordon` starts it.

fn main() -> std::process::ExitCode {
    cordon_worker::warden::main()
}
