//! Routers, firewalls, and hosts with several interfaces.

use rxe_rs_tests::Suite;

pub fn register(_suite: &mut Suite) {}
