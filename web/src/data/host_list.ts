// Slurm's host lists, as the command line takes them: "node[01-04,07],login1".

const escaped = (text: string) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");

function inRanges(digits: string, ranges: string): boolean {
  return ranges.split(",").some((range) => {
    const [first = "", last = first] = range.trim().split("-");
    const number = Number(digits);
    const padded = String(number).padStart(first.length, "0");
    return digits === padded && number >= Number(first) && number <= Number(last);
  });
}

/** Tests names without expanding the list, which may be huge. An empty list holds every host. */
export function hostMatcher(list: string): (host: string | null) => boolean {
  const patterns = (list.match(/(?:[^,\s[]|\[[^\]]*\]?)+/g) ?? []).map((item) => {
    const parts = item.split(/\[([^\]]*)\]/);
    const source = parts.map((part, i) => (i % 2 ? "(\\d+)" : escaped(part))).join("");
    return { shape: new RegExp(`^${source}(?:\\..*)?$`), ranges: parts.filter((_, i) => i % 2) };
  });
  if (patterns.length === 0) return () => true;
  return (host) =>
    patterns.some(({ shape, ranges }) => {
      const found = shape.exec(host ?? "");
      return found !== null && ranges.every((range, i) => inRanges(found[i + 1] ?? "", range));
    });
}
