//! A child process together with all that it starts: a process group on Unix, and a job object on Windows.

use std::{io, process::ExitStatus, time::Duration};

use process_wrap::tokio::{ChildWrapper, CommandWrap};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};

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
        // The SDKs drain at the first signal, and stop their handlers at the second.
        #[cfg(unix)]
        for (signal, seconds) in [(libc::SIGTERM, 1), (libc::SIGINT, 2)] {
            _ = self.root.signal(signal);
            if self.ends_within(Duration::from_secs(seconds)).await {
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

impl Drop for ProcessTree {
    fn drop(&mut self) {
        if !self.is_released {
            _ = self.root.start_kill();
        }
    }
}
