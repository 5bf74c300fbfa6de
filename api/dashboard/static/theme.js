// Runs before the page is painted, so that it does not flash.
const storedTheme = localStorage.getItem("theme");
if (storedTheme) document.documentElement.style.colorScheme = storedTheme;

addEventListener("click", ({ target }) => {
  if (target.id !== "theme") return;
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (style.colorScheme = isDark ? "light" : "dark"));
  dispatchEvent(new Event("themed"));
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => dispatchEvent(new Event("themed")));
