//! Config files, logs, metrics and signals shared by the daemons.
