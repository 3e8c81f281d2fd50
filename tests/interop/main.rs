//! Oblique against programs that we did not write. Run by `just interop`, in a network namespace.

mod clients;
mod fleet;
mod load;
mod recursion;
mod whole_path;
