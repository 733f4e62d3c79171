-- The code behind a line, in a read-only window that leads back to the source.

local server = require("cyclelens.server")

local M = {}

---@alias cyclelens.Listing "llo"|"mlir"|"hlo"|"ttir"|"ttgir"|"ptx"|"asm"

---@class cyclelens.CodeView
---@field name string
---@field text string
---@field marked integer[]
---@field sources { file: string, line: integer }[]

local namespace = vim.api.nvim_create_namespace("cyclelens.listing")

---@param view cyclelens.CodeView
---@param source_window integer
local function go_to_source(view, source_window)
  local source = server.present(view.sources[vim.fn.line(".")])
  if not source then
    return vim.notify("cyclelens: this row comes from no line")
  end
  if vim.api.nvim_win_is_valid(source_window) then
    vim.api.nvim_set_current_win(source_window)
  end
  local position = { line = source.line - 1, character = 0 }
  local location =
    { uri = vim.uri_from_fname(source.file), range = { start = position, ["end"] = position } }
  vim.lsp.util.show_document(location, "utf-8", { focus = true })
end

---@param view cyclelens.CodeView
local function open(view)
  local source_window = vim.api.nvim_get_current_win()
  local buffer = vim.api.nvim_create_buf(false, true)
  vim.api.nvim_buf_set_name(buffer, ("cyclelens://%d/%s"):format(buffer, view.name))
  vim.api.nvim_buf_set_lines(buffer, 0, -1, true, vim.split(view.text, "\n", { trimempty = true }))
  vim.bo[buffer].modifiable = false
  vim.bo[buffer].modeline = false
  vim.bo[buffer].bufhidden = "wipe"
  vim.bo[buffer].filetype = "cyclelens"
  for _, line in ipairs(view.marked) do
    vim.api.nvim_buf_set_extmark(
      buffer,
      namespace,
      line - 1,
      0,
      { line_hl_group = "CyclelensMarked" }
    )
  end

  local window = vim.iter(vim.api.nvim_tabpage_list_wins(0)):find(function(other)
    return vim.bo[vim.api.nvim_win_get_buf(other)].filetype == "cyclelens"
  end) or vim.api.nvim_open_win(buffer, false, { split = "below" })
  vim.api.nvim_set_current_win(window)
  vim.api.nvim_win_set_buf(window, buffer)
  vim.wo[window][0].wrap = false
  vim.api.nvim_win_set_cursor(window, { view.marked[1] or 1, 0 })
  vim.cmd("normal! zz")

  ---@param key string
  ---@param desc string
  ---@param act function|string
  local function map(key, desc, act)
    vim.keymap.set("n", key, act, { buffer = buffer, desc = desc, nowait = true })
  end
  map("<CR>", "Go to the source", function()
    go_to_source(view, source_window)
  end)
  map("]]", "Next marked row", "<Cmd>call search('^>')<CR>")
  map("[[", "Previous marked row", "<Cmd>call search('^>', 'b')<CR>")
  map("q", "Close", "<Cmd>close<CR>")
end

---@param buffer integer
---@param argument { line: integer, kind?: cyclelens.Listing }
function M.show(buffer, argument)
  server.run(buffer, "code", argument, open)
end

return M
