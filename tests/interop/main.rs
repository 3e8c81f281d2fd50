//! Oblique against programs that we did not write. Run by `just interop`, in a network namespace.

mod acme;
mod alerts;
mod anycast;
mod balanced;
mod captures;
mod clients;
mod dnstap;
mod ech;
mod feeds;
mod fleet;
mod hosting;
mod load;
mod recursion;
mod stub;
mod stub_devices;
mod stub_page;
mod token;
mod via;
mod watching;
mod whole_path;
