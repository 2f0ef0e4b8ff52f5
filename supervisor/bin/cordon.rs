//! The `cordon` program.

use std::{panic, process, thread};

use cordon_supervisor::{cli, rule};

fn main() -> process::ExitCode {
    // After a panic nothing is known of a run, so the process ends and recovery saves the work.
    // The shell parser holds no state, and its failure only refuses one command.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if thread::current().name() != Some(rule::shell::THREAD) {
            report(panic);
            process::abort();
        }
    }));
    cli::main().into()
}
