//! The resolver on a simulated network and clock. No packet is sent, and no real time passes.
//!
//! `world` builds a signed root with the zones that a test describes, and lets the test script how
//! their servers misbehave.

mod anchors;
mod broken_servers;
mod budget;
mod control;
mod floods;
mod forwarding;
mod limits;
mod links;
mod local_root;
mod policy;
mod recursion;
mod reload;
mod round_trips;
mod validation;
mod views;
mod way_out;
mod world;
mod worlds;
