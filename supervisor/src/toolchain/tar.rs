//! Spares `tar` the calls that would each wait for the broker.

use std::io;
use std::path::Path;

use cordon_sandbox::{Mode, SYSTEM_TAR};

use super::loan::Loan;

/// In the private home.
const FOLDER: &str = ".bin";

pub fn lend(loan: &mut Loan) -> io::Result<()> {
    // Root's chown has no effect in a sandbox.
    if nix::unistd::geteuid().is_root() {
        loan.set("TAR_OPTIONS", "--no-same-owner");
    }
    // Under this name, the worker's program starts a tar that sets its files' times in batches.
    if loan.setting.mode == Mode::Brokered
        && Path::new(SYSTEM_TAR).exists()
        && let Some(worker) = loan.worker()
    {
        loan.link(&Path::new(FOLDER).join("tar"), &worker)?;
        loan.search_before_system(loan.home().join(FOLDER));
    }
    Ok(())
}
