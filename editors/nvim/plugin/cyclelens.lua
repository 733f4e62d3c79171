if vim.g.loaded_cyclelens then
  return
end
vim.g.loaded_cyclelens = true

if vim.fn.has("nvim-0.11") == 0 then
  vim.notify("cyclelens needs Neovim 0.11 or later", vim.log.levels.ERROR)
  return
end

vim.api.nvim_create_user_command("Cyclelens", function(call)
  require("cyclelens.command").run(call.fargs)
end, {
  nargs = "*",
  desc = "Estimate and inspect a kernel's cycles",
  complete = function(lead, line)
    return require("cyclelens.command").complete(lead, line)
  end,
})

for name, link in pairs({
  -- Not LspInlayHint, which the default colours make too faint to read figures in.
  CyclelensHint = "Comment",
  CyclelensStale = "NonText",
  CyclelensHot = "DiagnosticError",
  CyclelensWarm = "DiagnosticWarn",
  CyclelensCool = "Comment",
  CyclelensMarked = "Visual",
}) do
  vim.api.nvim_set_hl(0, name, { link = link, default = true })
end

vim.lsp.enable("cyclelens")
