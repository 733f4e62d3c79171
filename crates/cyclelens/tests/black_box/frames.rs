//! Which of a stack's frames get a trace's time, and what they are called.
