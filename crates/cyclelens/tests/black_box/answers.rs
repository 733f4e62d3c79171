//! What a report on a trace opens with, in the terminal and on the page.
