import { type Span, zoomTo } from "../data/route";
import { clock, duration } from "../ui/format";

/** Says what time is shown, and leads back to all of it. */
export function Zoom({ zoom }: { zoom: Span | null }) {
  if (!zoom) return null;
  const length_s = zoom.to - zoom.from;
  return (
    <button
      type="button"
      class="primary"
      onClick={() => zoomTo(null)}
      aria-label="Reset zoom"
      title="Show the whole time"
    >
      {clock(zoom.from, Math.min(1, length_s / 10))} + {duration(length_s)} ✕
    </button>
  );
}
