//! How a command ends when it does not succeed.

use std::{io, process::ExitCode};

use ripieno_core::{Code, Error};
use tonic::Status;

use super::show::plain_lines;

pub enum Stop {
    /// The task or the verification failed.
    Failed(String),
    Usage(String),
    Unreachable(String),
    Interrupted(String),
    /// Whoever reads the output has seen enough.
    PipeClosed,
}

impl Stop {
    pub fn report(self) -> ExitCode {
        self.print();
        ExitCode::from(match self {
            Stop::PipeClosed => 0,
            Stop::Failed(_) => 1,
            Stop::Usage(_) => 2,
            Stop::Unreachable(_) => 3,
            Stop::Interrupted(_) => 130,
        })
    }

    pub fn print(&self) {
        if let Stop::Failed(message) | Stop::Usage(message) | Stop::Unreachable(message) | Stop::Interrupted(message) =
            self
        {
            eprintln!("ripieno: {}", plain_lines(message));
        }
    }
}

impl From<Status> for Stop {
    fn from(status: Status) -> Self {
        use tonic::Code::{Aborted, AlreadyExists, FailedPrecondition, InvalidArgument, NotFound};
        let stop = if matches!(status.code(), Aborted | InvalidArgument | NotFound | AlreadyExists | FailedPrecondition)
        {
            Stop::Usage
        } else {
            Stop::Unreachable
        };
        stop(status.message().into())
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        if error.code == Code::Unavailable { Stop::Unreachable(error.message) } else { Stop::Usage(error.message) }
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe { Stop::PipeClosed } else { Stop::Usage(error.to_string()) }
    }
}
