//! The request to end a run early. The first reason given is the one that is recorded.

use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

use crate::record::Ending;

#[derive(Default)]
pub struct Stopper {
    ending: SetOnce<Ending>,
    /// Cuts the grace period short.
    pub hurry: CancellationToken,
}

impl Stopper {
    /// A stopper that is hurried whenever this one is.
    pub fn child(&self) -> Self {
        Self { ending: SetOnce::new(), hurry: self.hurry.child_token() }
    }

    pub fn stop(&self, ending: Ending) {
        let _ = self.ending.set(ending);
    }

    pub async fn stopped(&self) -> Ending {
        self.ending.wait().await.clone()
    }
}
