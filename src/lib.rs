//! The `oblique` toolbox.
