//! A child process together with all that it starts: a process group on Unix, and a job object on Windows.

use std::{io, process::ExitStatus, time::Duration};

use process_wrap::tokio::{ChildWrapper, CommandWrap};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};

/// With how long each has to work. The SDKs drain at the first signal, and stop their handlers at the second.
#[cfg(unix)]
const STOP_SIGNALS: [(i32, Duration); 2] =
    [(libc::SIGTERM, Duration::from_secs(1)), (libc::SIGINT, Duration::from_secs(2))];

/// The terminal's Ctrl-C does not reach it. Dropping it kills all of it, unless it has been released.
pub struct ProcessTree {
    root: Box<dyn ChildWrapper>,
    is_released: bool,
}

impl ProcessTree {
    pub fn spawn(command: Command) -> io::Result<Self> {
        let mut command = CommandWrap::from(command);
        #[cfg(unix)]
        command.wrap(process_wrap::tokio::ProcessGroup::leader());
        #[cfg(windows)]
        {
            use process_wrap::tokio::{CreationFlags, JobObject, KillOnDrop};
            const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
            command.wrap(CreationFlags(CREATE_NEW_PROCESS_GROUP)).wrap(KillOnDrop).wrap(JobObject);
        }
        Ok(Self { root: command.spawn()?, is_released: false })
    }

    /// That of its first process. `None` once that has been waited for.
    pub fn id(&self) -> Option<u32> {
        self.root.id()
    }

    pub fn take_pipes(&mut self) -> (Option<ChildStdin>, Option<ChildStdout>, Option<ChildStderr>) {
        (self.root.stdin().take(), self.root.stdout().take(), self.root.stderr().take())
    }

    /// Waits for the first process only. Drop or release the tree straight afterwards, as its id is then free for reuse.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.root.inner_mut().wait().await
    }

    /// On Unix, whatever is left of it goes on running.
    pub fn release(mut self) {
        self.is_released = true;
    }

    /// Asks it to stop where the system has a way to, and kills what is left after about three seconds.
    pub async fn stop(mut self) {
        #[cfg(unix)]
        for (signal, time) in STOP_SIGNALS {
            _ = self.root.signal(signal);
            if self.ends_within(time).await {
                return self.release();
            }
        }
        _ = self.root.start_kill();
        if self.ends_within(Duration::from_secs(1)).await {
            self.release();
        }
    }

    async fn ends_within(&mut self, time: Duration) -> bool {
        let all_ended = async {
            _ = self.root.wait().await;
            // Only children can be waited for. This signal is harmless, and fails once the group is empty.
            #[cfg(unix)]
            while self.root.signal(libc::SIGCONT).is_ok() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(time, all_ended).await.is_ok()
    }
}

/// As [`ProcessTree::stop`], for the tree with this id whose owner was killed.
#[cfg(unix)]
pub async fn stop_orphaned(id: u32) {
    // Lower numbers would mean this process's own group, or every process.
    let Some(group) = libc::pid_t::try_from(id).ok().filter(|group| *group > 1) else { return };
    // SAFETY: the call takes only numbers. It fails once the group is empty.
    let send = |signal| unsafe { libc::killpg(group, signal) } == 0;
    for (signal, time) in STOP_SIGNALS {
        send(signal);
        let all_ended = async {
            while send(libc::SIGCONT) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        if tokio::time::timeout(time, all_ended).await.is_ok() {
            return;
        }
    }
    send(libc::SIGKILL);
}

/// Windows itself ends a job whose owner has gone.
#[cfg(windows)]
pub async fn stop_orphaned(_: u32) {}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        if !self.is_released {
            _ = self.root.start_kill();
        }
    }
}
