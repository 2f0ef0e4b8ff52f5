//! A run's questions to a person. They are put one at a time, and each has a number, so that an
//! answer can never reach a question other than the one that was read.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::{Event, Journal, State};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ask {
    pub number: u32,
    /// The exact call.
    pub what: String,
    pub why: String,
}

#[derive(Default)]
pub(super) struct Asks {
    turn: tokio::sync::Mutex<()>,
    open: Mutex<Option<(u32, oneshot::Sender<bool>)>>,
}

/// Ends the wait even if the caller gives up first.
struct Waiting<'a>(&'a Journal);

impl Journal {
    /// `None` when nobody is attending.
    pub async fn ask(&self, what: &str, why: &str) -> Option<bool> {
        let _turn = self.asks.turn.lock().await;
        let ask = Ask { number: fastrand::u32(..), what: what.to_owned(), why: why.to_owned() };
        let record = self.record();
        let attendant = self.observer().ask(&record, &ask)?;
        let (sender, socket) = oneshot::channel();
        *self.asks.open.lock() = Some((ask.number, sender));
        let waiting = Waiting(self);
        // The state only informs. A record that cannot be written fails the run at its next turn.
        let _ =
            self.update(|record| (record.state, record.ask) = (State::Waiting, Some(ask.clone())));
        self.emit(Event::Ask(ask.clone()));
        let approved =
            tokio::select! { approved = attendant => approved, Ok(approved) = socket => approved };
        drop(waiting);
        self.emit(Event::Approval { what: what.to_owned(), approved });
        Some(approved)
    }

    /// False if that question is no longer open.
    pub fn answer(&self, number: u32, approved: bool) -> bool {
        let open = self.asks.open.lock().take_if(|(open, _)| *open == number);
        open.is_some_and(|(_, sender)| sender.send(approved).is_ok())
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        *self.0.asks.open.lock() = None;
        if self.0.record().state == State::Waiting {
            let _ = self.0.update(|record| (record.state, record.ask) = (State::Running, None));
        }
    }
}
