//! Load, capacity and idle-timeout measurement.
