-- Runs the server's commands.

local M = {}

---@param message string
function M.complain(message)
  vim.notify("cyclelens: " .. message, vim.log.levels.ERROR)
end

---@param buffer integer
---@return vim.lsp.Client?
function M.client(buffer)
  return vim.lsp.get_clients({ name = "cyclelens", bufnr = buffer })[1]
end

--- The argument gets the buffer's `uri`. Without `on_error`, an error is shown to the user.
---@param buffer integer
---@param name string
---@param argument table<string, any>
---@param on_result? fun(result: any)
---@param on_error? fun(message: string)
function M.run(buffer, name, argument, on_result, on_error)
  on_error = on_error or M.complain
  local client = M.client(buffer)
  if not client then
    return on_error("no server is attached to this buffer. See :checkhealth cyclelens")
  end
  argument = vim.tbl_extend("keep", argument, { uri = vim.uri_from_bufnr(buffer) })
  local params = { command = "cyclelens." .. name, arguments = { argument } }
  client:request("workspace/executeCommand", params, function(err, result)
    if err then
      on_error(err.message)
    elseif on_result then
      on_result(result)
    end
  end, buffer)
end

--- Writes the buffer first, since the program is run from disk.
---@param buffer integer
---@param name "estimate"|"tune"|"capture"
---@param argument table<string, any>
function M.start(buffer, name, argument)
  if M.client(buffer) then
    vim.api.nvim_buf_call(buffer, function()
      vim.cmd("silent update")
    end)
  end
  M.run(buffer, name, argument)
end

--- JSON's null arrives as `vim.NIL` in some places, and is left out in others.
---@generic T
---@param value T
---@return T?
function M.present(value)
  return value ~= vim.NIL and value or nil
end

return M
