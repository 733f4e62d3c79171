-- `:checkhealth cyclelens`.

local M = {}

--- `cyclelens doctor` compiles a kernel, which takes some seconds.
local TIMEOUT_MS = 120000

function M.check()
  vim.health.start("cyclelens")
  local config = vim.lsp.config.cyclelens
  local binary = type(config.cmd) == "table" and config.cmd[1] or "cyclelens"
  if vim.fn.executable(binary) == 0 then
    local advice = {
      "Install it with pip or cargo",
      "Or name it: vim.lsp.config('cyclelens', { cmd = { PATH, 'lsp' } })",
    }
    return vim.health.error(("there is no `%s` binary"):format(binary), advice)
  end
  vim.health.ok("binary: " .. vim.fn.exepath(binary))
  vim.health.info(("servers running: %d"):format(#vim.lsp.get_clients({ name = "cyclelens" })))

  local command = { binary, "doctor" }
  for _, name in ipairs({ "python", "target" }) do
    local value = vim.tbl_get(config, "settings", "cyclelens", name)
    vim.list_extend(command, value and { "--" .. name, value } or {})
  end
  local done = vim.system(command, { text = true }):wait(TIMEOUT_MS)
  for line in vim.gsplit(done.stdout or "", "\n", { trimempty = true }) do
    vim.health.info(line)
  end
  if done.code == 0 then
    vim.health.ok("estimates work")
  else
    vim.health.error((done.stderr or ""):match("error: (.*)") or "`cyclelens doctor` failed")
  end
end

return M
