// A name that may not fit. It gives way in the middle, since related names mostly differ at their ends.

const TAIL = 7;

export function Name({ name }: { name: string }) {
  const characters = [...name];
  return (
    <strong class="name">
      <span>{characters.slice(0, -TAIL).join("")}</span>
      <span>{characters.slice(-TAIL).join("")}</span>
    </strong>
  );
}
