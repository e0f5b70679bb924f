// Importing this loads Plotly, which is large, and is no module itself.
await new Promise((onload) => {
  document.head.append(Object.assign(document.createElement("script"), { src: "/static/plotly/plotly.min.js", onload }));
});
