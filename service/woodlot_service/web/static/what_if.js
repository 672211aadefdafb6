// A what-if threshold and beta are kept in the URL, so they survive a reload and the Back button.
// A link with `data-what-if` carries them on.

const NAMES = ["threshold", "beta"];

export function whatIf() {
  const asked = [...new URLSearchParams(location.search)];
  return Object.fromEntries(asked.filter(([name, value]) => NAMES.includes(name) && value));
}

export function setWhatIf(name, value) {
  const address = new URL(location);
  if (value) address.searchParams.set(name, value);
  else address.searchParams.delete(name);
  history.replaceState(null, "", address);
  carryWhatIf();
}

export function carryWhatIf() {
  const asked = whatIf();
  for (const link of document.querySelectorAll("[data-what-if]")) {
    const query = new URLSearchParams(link.search);
    for (const name of NAMES) query.delete(name);
    for (const name of NAMES) if (name in asked) query.set(name, asked[name]);
    link.search = query;
  }
}
