//! Whether an SDK can use this server.
//!
//! An SDK asks before its first call, with a health check of the service `ripieno.sdk/VERSION`. That needs no key, and
//! release 0.1 answers it too, with NOT_FOUND. A newer SDK is refused because this server would ignore the fields that it
//! does not know, and one of those may be a limit or a demand for approval.

use ripieno_core::{Code, Error};

pub const QUESTION: &str = "ripieno.sdk/";

const SERVER: &str = env!("CARGO_PKG_VERSION");
const OLDEST_SDK: &str = "0.1";

/// The major and minor numbers. A patch release changes no API.
fn release(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}

pub fn require_fit(sdk: &str) -> Result<(), Error> {
    let Some((major, minor)) = release(sdk) else {
        return Err(Code::InvalidArgument.error("an SDK's version must be like 1.2.3"));
    };
    let remedy = if Some((major, minor)) > release(SERVER) {
        format!("upgrade the server to {major}.{minor} or later, or install the SDK of the server's release")
    } else if Some((major, minor)) < release(OLDEST_SDK) {
        format!("upgrade the SDK to {OLDEST_SDK} or later")
    } else {
        return Ok(());
    };
    Err(Code::FailedPrecondition.error(format!("the SDK is version {sdk} and the server is {SERVER}; {remedy}")))
}
