//! Budget and rate arithmetic. It knows nothing of tasks, stores or clocks.

mod account;
mod balance;
mod price;

pub use account::{Account, Budget, Period, Policy, Rates, Scope};
pub use balance::{Balance, Hold, Obstacle};
pub use price::{Metered, Prices, Usage};
