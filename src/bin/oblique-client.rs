//! The stub.

fn main() -> std::process::ExitCode {
    oblique::daemon::<oblique_client::Args>()
}
