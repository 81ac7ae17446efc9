// The server's fleet-level JSON, under /api/v1. Times are Unix seconds; what is unknown is null.
// A job's own views, and its entry in a list, are typed with the views.

/** The body of every reply with a status of 400 or more. 401 asks for a bearer token. */
export interface ApiError {
  error: string;
}

/** GET jobs?job&user&hosts&state&since&limit: those updated last come first. */
export interface JobList<Entry> {
  jobs: Entry[];
}

export interface IncidentRank {
  rank: number | null;
  host: string;
  gpu_index: number | null;
  gpu_uuid: string | null;
}

export interface Incident {
  id: string;
  job_key: string;
  job_id: string;
  job_name: string | null;
  user: string | null;
  /** In the job's latest report; null if later data withdrew it. */
  finding_id: number | null;
  kind: string;
  pattern: string;
  cause: string;
  summary: string;
  evidence: string[];
  advice: string[];
  hosts: string[];
  ranks: IncidentRank[];
  start: number | null;
  end: number | null;
  peer_wait_share: number | null;
  speedup_if_fixed: number | null;
  gpu_hours_lost: number | null;
  open: boolean;
  opened: number;
  resolved: number | null;
}

/** GET incidents?open&job&hosts&gpu&limit: those opened last come first. */
export interface IncidentList {
  incidents: Incident[];
}

export interface GpuRecord {
  /** Where it was last seen. */
  host: string;
  gpu_uuid: string;
  gpu_index: number | null;
  /** Those that blame it: not those whose cause is the job's work, its settings or the CPUs. */
  incidents: number;
  open_incidents: number;
  /** The keys of the jobs in which it was blamed. */
  jobs: string[];
  jobs_served: number;
  causes: string[];
  gpu_hours_lost: number;
  last_blamed: number | null;
}

/** A GPU that has been blamed. */
export interface Offender extends GpuRecord {
  last_blamed: number;
}

/** GET offenders?limit: those blamed in most jobs come first. */
export interface OffenderList {
  offenders: Offender[];
}

/** GET gpus/{uuid} and hosts/{host}. */
export interface History<Entry> {
  host: string | null;
  gpu_uuid: string | null;
  gpus: GpuRecord[];
  /** The jobs that it served. */
  jobs: Entry[];
  incidents: Incident[];
  /** Sentences on whether its latest slowness follows the GPU or the rank. */
  evidence: string[];
}

/** GET status. It needs no store. */
export interface Status {
  name: string;
  version: string;
  now: number;
  /** What the caller's token may do, and the user to whose jobs it is limited. */
  role: "read" | "admin";
  user: string | null;
  running_jobs: number;
  open_incidents: number;
  /** These five are null for a token that is limited to one user. */
  shipments: number | null;
  received_bytes: number | null;
  refused_shipments: number | null;
  store_failures: number | null;
  backlog_bytes: number | null;
  lag_s: number;
  thinning: boolean;
  troubles: string[];
}
