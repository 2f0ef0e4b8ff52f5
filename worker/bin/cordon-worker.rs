//! The worker's entry point. `cordon` starts it, and inside a sandbox it serves Go and stands in for tar.

use std::path::Path;
use std::process::ExitCode;
use std::{env, io};

fn main() -> ExitCode {
    // A forked child must not unwind into its parent's code, nor a call go unanswered.
    std::panic::set_hook(Box::new(|_| std::process::abort()));
    match &env::args_os().collect::<Vec<_>>()[..] {
        [name, arguments @ ..] if Path::new(name).ends_with("tar") => {
            eprintln!("tar: {}", cordon_worker::tar::exec(name, arguments));
            ExitCode::from(127)
        }
        [_, role, own, lent] if role == "go-cache" => {
            let served = cordon_worker::go_cache::serve(
                own.as_ref(),
                lent.as_ref(),
                io::stdin().lock(),
                io::stdout(),
            );
            served.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
        }
        _ => cordon_worker::warden::main(),
    }
}
