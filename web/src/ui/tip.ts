// The page's one tooltip. Screen readers speak it, so it also serves the keyboard.

const tip = document.createElement("div");
tip.className = "tip";
tip.role = "status";
tip.hidden = true;
document.body.append(tip);

export function hideTip() {
  tip.hidden = true;
}

export function showTip(
  at: { clientX: number; clientY: number },
  lines: (string | false | null)[],
) {
  tip.replaceChildren(
    ...lines.flatMap((line) =>
      line ? Object.assign(document.createElement("div"), { textContent: line }) : [],
    ),
  );
  tip.hidden = false;
  tip.style.left = "0";
  const [right, below] = [at.clientX + 14, at.clientY + 16];
  const left =
    right + tip.offsetWidth < innerWidth - 16 ? right : at.clientX - tip.offsetWidth - 14;
  const top = below + tip.offsetHeight < innerHeight ? below : at.clientY - tip.offsetHeight - 8;
  tip.style.left = `${Math.max(0, left)}px`;
  tip.style.top = `${Math.max(0, top)}px`;
}

addEventListener("hashchange", hideTip);
addEventListener("wheel", hideTip, { passive: true });
