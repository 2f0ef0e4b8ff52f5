//! The writing side of a live run. Every event goes through here, to the transcript and to the
//! interface that is watching.

use std::sync::Arc;

use cordon_ipc::tools::Stream;
use futures::future::BoxFuture;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::{Claim, Denial, Ending, Entry, Event, Record, Store, transcript};
use crate::error::{Context, Error, Result};

/// How many distinct denials a record keeps for the closing summary.
const SUMMARY_DENIALS: usize = 20;

/// An interface that watches runs: the CLI, the panel, a sweep or the MCP server.
pub trait Observer: Send + Sync {
    fn event(&self, entry: &Entry);

    /// Takes a command's output as raw bytes, no faster than they can be shown. Events carry the
    /// same output as text. False once nobody reads it.
    fn output(&self, _stream: Stream, _bytes: Vec<u8>) -> BoxFuture<'_, bool> {
        Box::pin(async { true })
    }

    /// Asks a person whether the run may do `what`. `None` when nobody is attending.
    fn ask<'a>(
        &'a self,
        _run: &'a Record,
        _what: &'a str,
        _why: &'a str,
    ) -> BoxFuture<'a, Option<bool>> {
        Box::pin(async { None })
    }
}

pub struct Journal {
    store: Store,
    claim: Claim,
    observer: Arc<dyn Observer>,
    record: Mutex<Record>,
    transcript: Mutex<transcript::Writer>,
    fault: SetOnce<Error>,
}

impl Journal {
    /// Stores `record`, and continues its transcript if it has one.
    pub fn open(
        store: Store,
        claim: Claim,
        record: Record,
        observer: Arc<dyn Observer>,
    ) -> Result<Self> {
        let path = store.transcript(&claim.id);
        let transcript = transcript::Writer::open(&path)
            .context(|| format!("cannot open {}", path.display()))?;
        store.save(&claim, &record)?;
        Ok(Self {
            store,
            claim,
            observer,
            record: record.into(),
            transcript: transcript.into(),
            fault: SetOnce::new(),
        })
    }

    pub fn id(&self) -> &str {
        &self.claim.id
    }

    pub fn claim(&self) -> &Claim {
        &self.claim
    }

    pub fn observer(&self) -> &Arc<dyn Observer> {
        &self.observer
    }

    pub fn record(&self) -> Record {
        self.record.lock().clone()
    }

    /// The hash of the transcript so far.
    pub fn head(&self) -> Option<String> {
        self.transcript.lock().head().map(str::to_owned)
    }

    /// Changes the record and stores it.
    pub fn update(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut record = self.record.lock();
        change(&mut record);
        self.store.save(&self.claim, &record)
    }

    /// Changes the record in memory. The next update stores it.
    pub fn amend(&self, change: impl FnOnce(&mut Record)) {
        change(&mut self.record.lock());
    }

    /// Stores an event and shows it.
    pub fn emit(&self, event: Event) {
        let entry = self.store_only(event);
        self.observer.event(&entry);
    }

    /// Shows an event that the transcript does not keep.
    pub fn show_only(&self, event: Event) {
        self.observer.event(&self.entry(event));
    }

    /// Stores an event that was shown in another form. A failure is reported by [`Self::broken`].
    pub fn store_only(&self, event: Event) -> Entry {
        let mut entry = self.entry(event);
        if let Err(error) =
            self.transcript.lock().append(&mut entry).context(|| "cannot write the transcript")
        {
            let _ = self.fault.set(error);
        }
        entry
    }

    pub fn deny(&self, denial: Denial) {
        self.amend(|record| {
            if record.denials.len() < SUMMARY_DENIALS && !record.denials.contains(&denial) {
                record.denials.push(denial.clone());
            }
        });
        self.emit(Event::Denial(denial));
    }

    /// Resolves once an event has been lost. A run does not go on unrecorded.
    pub async fn broken(&self) -> Error {
        self.fault.wait().await.clone()
    }

    /// Ends the run. While its record holds a lease, it stays marked for recovery.
    pub fn finish(&self, ending: Option<Ending>) -> Record {
        self.amend(|record| {
            record.end(ending.or_else(|| self.fault.get().cloned().map(Ending::from)))
        });
        let Record { state, reason, error, result, branch, usage, .. } = self.record();
        let entry =
            self.store_only(Event::Finished { state, reason, error, result, branch, usage });
        let chain = self.head();
        match self.update(|record| record.chain = chain) {
            Ok(()) if self.record.lock().lease.is_none() => self.claim.release(),
            Ok(()) => {}
            Err(error) => self.amend(|record| record.end(Some(error.into()))),
        }
        self.observer.event(&entry);
        self.record()
    }

    fn entry(&self, event: Event) -> Entry {
        Entry { event, run: self.claim.id.clone(), time: Timestamp::now(), previous: None }
    }
}
