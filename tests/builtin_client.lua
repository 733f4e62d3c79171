-- Uses cyclelens through Neovim's own client alone, and prints what it got as JSON.
-- Arguments: the documented configuration, the kernel's file, its `def` line and its loop's line.
-- With a profile after those, that is opened instead of estimating.
-- `ACTION` may name another code action, after which no diagnostic is waited for.

local function wait_for(look)
  assert(vim.wait(120000, look, 50), "waited in vain")
  return look()
end

local action_title = vim.env.ACTION or "Estimate cycles"

dofile(arg[1])
vim.cmd.edit(arg[2])
local client = wait_for(function()
  return vim.lsp.get_clients({ name = "cyclelens", bufnr = 0 })[1]
end)

vim.api.nvim_win_set_cursor(0, { tonumber(arg[3]), 0 })
if arg[5] then
  client:exec_cmd({
    title = "Open",
    command = "cyclelens.open",
    arguments = { { profile = vim.uri_from_fname(arg[5]) } },
  })
else
  vim.lsp.buf.code_action({
    apply = true,
    filter = function(action)
      return vim.startswith(action.title, action_title)
    end,
  })
end

-- The first hints may come while the program runs, so this waits until Neovim has them all.
local function has_all_hints()
  local ask = { command = "cyclelens.status", arguments = { { uri = vim.uri_from_bufnr(0) } } }
  local status = client:request_sync("workspace/executeCommand", ask, 10000, 0).result
  local shown = #vim.lsp.inlay_hint.get({ bufnr = 0 })
  return not status.running and shown > 0 and shown == #status.hints
end
wait_for(function()
  return has_all_hints() and (vim.env.ACTION or #vim.diagnostic.get(0) > 0)
end)

local hints = {}
for _, found in ipairs(vim.lsp.inlay_hint.get({ bufnr = 0 })) do
  hints[tostring(found.inlay_hint.position.line + 1)] = found.inlay_hint.label
end
vim.api.nvim_win_set_cursor(0, { tonumber(arg[4]), 8 })
local position = vim.lsp.util.make_position_params(0, client.offset_encoding)
local hover = client:request_sync("textDocument/hover", position, 10000, 0).result.contents.value
io.write(vim.json.encode({ hints = hints, diagnostics = vim.diagnostic.get(0), hover = hover }))
