//! How each system tells a program to stop. Each function listens from its call on.

use std::io;

#[cfg(unix)]
use tokio::signal::unix::{SignalKind, signal};
#[cfg(windows)]
use tokio::signal::windows;

/// Completes at the first signal that either of two listeners receives.
macro_rules! either {
    ($first:expr, $second:expr) => {{
        let (mut first, mut second) = ($first, $second);
        async move {
            tokio::select! {
                _ = first.recv() => {}
                _ = second.recv() => {}
            }
        }
    }};
}

/// Ctrl-C, or SIGTERM. Windows has Ctrl-Break in its place.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let received = either!(signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    #[cfg(windows)]
    let received = either!(windows::ctrl_c()?, windows::ctrl_break()?);
    Ok(received)
}

/// A stop signal, or any other way in which a terminal ends its program.
pub fn stop_or_hangup() -> io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let hangup = either!(signal(SignalKind::hangup())?, signal(SignalKind::quit())?);
    #[cfg(windows)]
    let hangup = either!(windows::ctrl_close()?, windows::ctrl_shutdown()?);
    let stop = stop_signal()?;
    Ok(async move {
        tokio::select! {
            () = stop => {}
            () = hangup => {}
        }
    })
}

/// A write past a limit on file size must fail as one to a full disk does, and not kill the process.
pub fn survive_file_size_limit() -> io::Result<()> {
    // The handler stays installed after its listener is dropped.
    #[cfg(unix)]
    drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
    Ok(())
}
