// The colours of the heat map and the matrix. Lightness alone orders them.

import { colour } from "../ui/theme";

const STOPS = 5;
const SHADES = 48;

/** Gives the colour of a value from 0 to 1. */
export function ramp(): (level: number) => string {
  const stops = Array.from({ length: STOPS }, (_, i) =>
    Number.parseInt(colour(`heat-${i}`).slice(1), 16),
  );
  const shades = Array.from({ length: SHADES + 1 }, (_, shade) => {
    const place = (shade / SHADES) * (STOPS - 1);
    const [low = 0, high = low] = stops.slice(Math.floor(place));
    const mixed = [16, 8, 0].map(
      (shift) => ((low >> shift) & 255) * (1 - (place % 1)) + ((high >> shift) & 255) * (place % 1),
    );
    return `rgb(${mixed.map(Math.round).join(" ")})`;
  });
  return (level) => shades[Math.round(SHADES * Math.max(0, Math.min(1, level)))] ?? "";
}
