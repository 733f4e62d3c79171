// What the server's commands return. Lines count from 1.

export interface Place {
  file: string;
  line: number;
}

export interface Status {
  hints: { line: number; label: string; heat: number | null; stale: boolean }[];
  kernels: {
    name: string;
    variant: string;
    target: string | null;
    basis: string;
    cycles: number | null;
    age: string | null;
    outOfDate: boolean;
    listings: string[];
    choices: { label: string; shown: boolean; argument: object }[];
  }[];
  hasKernels: boolean;
  running: boolean;
  unit: string;
  target: string;
  targets: string[];
  connect: string | null;
}

export interface Hot extends Partial<Place> {
  label: string;
  text: string;
  lines: Hot[];
}

export interface CodeView {
  name: string;
  text: string;
  marked: number[];
  sources: (Place | null)[];
}

export interface Timeline {
  title: string;
  summary: string;
  bundles: number;
  units: { unit: string; label: string; lanes: number }[];
  places: ((Place & { text: string }) | null)[];
  bars: { unit: string; lane: number; start: number; length: number; place: number | null }[];
}
