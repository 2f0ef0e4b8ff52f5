//! Every way out to the network. A sandbox has only its own loopback: the supervisor listens there
//! on [`Doors`], and [`Egress`] decides where each connection may go.

mod address;
mod credential;
mod doors;
mod egress;
pub mod environment;
pub mod fetch;
mod link;
pub mod markdown;
pub mod propose;
mod proxy;
mod relay;

pub use self::credential::Credential;
pub use self::doors::{Door, Doors};
pub use self::egress::{Egress, Refusal};
pub use self::link::authority;
