//! The ways in which several agents work together. Each is a flow, so the scheduler knows none of them.

mod blackboard;
mod debate;
mod review;
mod supervise;
mod vote;
