//! The ways in which a program loses the plugin, or passes it on.

use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Loss {
    #[error("{0:?} is statically linked, so it cannot load the device: link it dynamically")]
    Static(PathBuf),
    #[error(
        "{0:?} is setuid, setgid or has capabilities, so it ignores LD_PRELOAD and gets no device: \
         run a plain copy, or put `rxe-rs run` after it if it starts your program"
    )]
    Privileged(PathBuf),
    #[error("`{0}` drops LD_PRELOAD, so its program gets no device: put `rxe-rs run` after it")]
    Dropped(String),
    #[error(
        "`{0}` replaces LD_PRELOAD, so its program gets no device: set it before `rxe-rs run`, \
         which adds to it"
    )]
    Replaced(String),
}

/// What one program does to the plugin.
pub enum Step {
    Loses(Loss),
    Starts(Vec<String>),
}
