//! Serves the emulator to other processes.

mod as_built;
mod clients;
mod function;
mod injector;
mod interrupts;
mod pci_config;
mod quota;
mod rpc;
mod socket;
mod vfio;

use std::path::PathBuf;

pub use self::injector::Injector;
pub use self::pci_config::InterruptKind;
pub use self::rpc::RpcServer;
pub use self::vfio::VfioServer;

/// Why a server could not start or go on.
#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    /// The emulator could not start.
    #[error(transparent)]
    Config(#[from] crate::ConfigError),
    /// The path belongs to a live server.
    #[error("another server is listening on {0:?}; stop it, or choose another path")]
    InUse(PathBuf),
    /// The path belongs to some other file.
    #[error("{0:?} exists and is not a socket; choose another path")]
    NotASocket(PathBuf),
    /// The system refused.
    #[error("cannot listen on {path:?}: {cause}")]
    Socket {
        /// The socket's path.
        path: PathBuf,
        /// The system's reason.
        cause: std::io::Error,
    },
}
