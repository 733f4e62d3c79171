-- The plugin's functions. Each acts on the current buffer. See :help cyclelens.

local server = require("cyclelens.server")

local M = {}

---@param name string
---@param argument? table<string, any>
---@param on_result? fun(result: any)
local function run(name, argument, on_result)
  server.run(vim.api.nvim_get_current_buf(), name, argument or {}, on_result)
end

---@param target? string
function M.estimate(target)
  server.estimate(vim.api.nvim_get_current_buf(), { target = target, line = vim.fn.line(".") })
end

function M.cancel()
  run("cancel")
end

function M.clear()
  run("clear")
end

--- Without a unit, goes on to the next one.
---@param unit? "cycles"|"time"|"share"|"per-iteration"
function M.unit(unit)
  run("setUnit", { unit = unit })
end

---@param path string
function M.open(path)
  run("open", { profile = vim.uri_from_fname(vim.fs.abspath(path)) })
end

---@param kind "llo"|"mlir"|"hlo"
function M.code(kind)
  require("cyclelens.listing").show(
    vim.api.nvim_get_current_buf(),
    { line = vim.fn.line("."), kind = kind }
  )
end

--- Fills the quickfix list with the kernels and their hottest lines.
function M.hot()
  run("hotLines", {}, function(kernels)
    local items = {}
    for _, kernel in ipairs(kernels) do
      table.insert(
        items,
        { filename = kernel.file, lnum = kernel.line, text = kernel.text .. ": " .. kernel.label }
      )
      for _, hot in ipairs(kernel.lines) do
        table.insert(
          items,
          { filename = hot.file, lnum = hot.line, text = ("%-12s %s"):format(hot.label, hot.text) }
        )
      end
    end
    if #items == 0 then
      return server.complain("there are no figures yet. Run :Cyclelens estimate")
    end
    vim.fn.setqflist({}, " ", { title = "cyclelens: hot lines", items = items })
    vim.cmd("botright copen")
  end)
end

--- Offers the targets to estimate for, and the captures of this file's kernels.
function M.pick()
  local buffer = vim.api.nvim_get_current_buf()
  ---@param status cyclelens.Status
  run("status", {}, function(status)
    local items = {}
    for _, kernel in ipairs(status.kernels) do
      for _, choice in ipairs(server.present(kernel.cycles) and kernel.choices or {}) do
        local label = ("%s %s%s"):format(
          kernel.name,
          choice.label,
          choice.shown and " (shown)" or ""
        )
        table.insert(items, { label = label, show = choice.argument })
      end
    end
    for _, target in ipairs(status.targets) do
      table.insert(items, { label = "Estimate for " .. target, target = target })
    end
    local options = {
      prompt = "cyclelens",
      format_item = function(item)
        return item.label
      end,
    }
    vim.ui.select(items, options, function(item)
      if item and item.show then
        server.run(buffer, "show", item.show)
      elseif item then
        server.estimate(buffer, { target = item.target })
      end
    end)
  end)
end

--- For a status line: `v6e estimated`, `estimating…`, or nothing.
---@return string
function M.status()
  ---@type cyclelens.Status?
  local status = vim.b.cyclelens
  local kernel = status and status.kernels[1]
  if status and status.running then
    return "estimating…"
  elseif not kernel then
    return ""
  end
  local is_out_of_date = vim.iter(status.kernels):any(function(other)
    return other.outOfDate
  end)
  return ("%s %s%s"):format(
    server.present(kernel.target) or "?",
    kernel.basis,
    is_out_of_date and " · out of date" or ""
  )
end

return M
