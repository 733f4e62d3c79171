//! What idle time is put down to, and when it or uneven work is a finding. The traces are assembled.
