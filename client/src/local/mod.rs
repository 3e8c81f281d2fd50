//! What the stub answers by itself: hosts files, and names that mean something only at home.

mod answers;
mod hosts;
mod private_names;
mod search;
mod tracer;
mod zones;

pub(crate) use answers::{denial, nowhere, with_addresses, with_alias};
pub(crate) use hosts::Hosts;
pub(crate) use private_names::PrivateNames;
pub(crate) use search::SearchDomains;
pub(crate) use tracer::Tracer;
pub(crate) use zones::ZoneSet;
