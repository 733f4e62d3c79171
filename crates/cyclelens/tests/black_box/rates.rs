//! A trace's ops, added up and judged by their FLOPs and bytes.
