//! Service keys wrapped under geographic policies.
